# conda env create -f environment.yml, from the project's folder. For a GPU, add cupy >=14.2.
name: volmorph
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11
  - dask-core >=2025.5
  - distributed >=2025.5
  - filelock >=3.30
  - fsspec >=2025.5
  - google-crc32c >=1.7
  - h5py >=3.11
  - hdf5plugin
  - imagecodecs
  - lazy-loader >=0.4
  - matplotlib-base >=3.9
  - ml_dtypes !=0.7.0
  - mrcfile >=1.5
  - nibabel >=5.3
  - numba>=0.62,<0.69
  - numcodecs >=0.14
  - numpy >=2.2.5
  - pandas >=2.2.2
  - psutil >=6
  - pydicom >=3.0
  - pyyaml >=6
  - rich >=14
  - tensorstore >=0.1.75
  - tifffile >=2025.5.10
  - typer >=0.16
  - zarr >=3.1.3
  - pip
  - pip:
      - .[formats]
