"""Single datasets of HDF5 and N5 containers, and the images that are stacked from them."""
