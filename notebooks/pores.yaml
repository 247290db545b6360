# How porous a sample is, how large its pores are, and how they lead through it.
# `python -m phantoms.pores` makes the scan, and `volmorph run pores.yaml` runs this.

inputs:
  scan: {path: pore_slices, spacing: 2um}   # slices do not record how far apart they are

steps:                                      # a step's input is the last volume before it, unless it names another
  # Part the pores from the solid, and remove the specks that noise leaves in either.
  smooth: {op: gaussian_filter, sigma: 1.4um}
  solid: {op: binarize, threshold: otsu}
  dark: {op: invert}
  despeckled: {op: remove_small_objects, min_size: 200um3}
  pores: {op: remove_small_holes, min_size: 200um3}

  # Porosity and specific surface, and the porosity of each slice. Named columns end in their unit.
  sample: {op: morphometry, input: pores, named_columns: true}
  profile: {op: profile, input: pores, axis: z, named_columns: true}

  # The pores that lead from the top to the bottom, and how winding the ways through them are.
  open: {op: keep_connecting, input: pores, sides: [z-, z+]}
  open_sample: {op: morphometry, input: open, named_columns: true}
  tortuosity: {op: tortuosity, input: open, axis: z, named_columns: true}

  # Each voxel's size is the diameter of the largest ball that covers it and fits in the pores.
  thickness: {op: local_thickness, input: pores, dtype: float32}
  sizes: {op: size_distribution, bin_width: 2um, named_columns: true}

  # The network. Pores are cut where they narrow by more than h, and each cut is a throat.
  bodies: {op: split_objects, input: pores, h: 3um}
  depth: {op: distance_transform_edt, input: pores, dtype: float32}
  nodes: {op: measure, input: bodies, intensity: {depth: depth}, named_columns: true}
  throats: {op: contacts, input: bodies, distance: depth, named_columns: true}

outputs:
  thickness: results/pores/thickness.zarr
  bodies: results/pores/bodies.zarr
  sample: results/pores/sample.csv
  profile: results/pores/profile.csv
  open_sample: results/pores/open_sample.csv
  tortuosity: results/pores/tortuosity.csv
  sizes: results/pores/sizes.csv
  nodes: results/pores/nodes.csv
  throats: results/pores/throats.csv

previews:                                   # without `at`, the slices pass through the middle of the scan
  network: {op: show, input: scan, overlay: bodies, outline: true, at: {z: 42, y: 42, x: 42}, path: results/pores/network.png}
  thickness: {op: show, input: scan, overlay: thickness, at: {z: 42, y: 42, x: 42}, path: results/pores/thickness.png}
  sizes: {op: plot_distribution, input: sizes, xlabel: local thickness (µm), path: results/pores/sizes.png}
  profile: {op: plot_profile, input: profile, xlabel: depth (µm), ylabel: porosity, path: results/pores/profile.png}
