# The spots in each nucleus, at each time point of a film with two channels.
# `python -m phantoms.cells` makes the film, and `volmorph run cells.yaml` runs this.

inputs:
  film: cells.ome.zarr              # it brings its axes, its voxel size and the names of its channels

steps:                              # a step's input is the step before, unless it names another
  # The nuclei. Every step takes each time point by itself.
  dapi: {op: channel, input: film, name: DAPI}
  smooth: {op: gaussian_filter, sigma: 0.4um}
  stained: {op: binarize, threshold: otsu, axes: zyx}     # a threshold for each time, as the stain fades
  solid: {op: binary_fill_holes}                          # a dark nucleolus would split its nucleus
  objects: {op: split_objects, h: 0.5um}                  # nuclei that touch are cut at their necks

  # Keep the objects that are whole and large enough to be nuclei.
  candidates: {op: measure, named_columns: true}
  nuclei: {op: select_labels, input: objects, ids: candidates, where: volume_um3 > 50 and not touches_border}

  # The spots. The top-hat takes away the glow of the nucleus, so one threshold serves inside and outside.
  foci: {op: channel, input: film, name: foci}
  denoised: {op: gaussian_filter, sigma: 0.25um}
  contrast: {op: white_tophat, size: 2.5um}
  spots: {op: find_peaks, min_distance: 1um, threshold_abs: 100, exclude_border: false, named_columns: true}

  counts: {op: count_points, input: nuclei, points: spots, named_columns: true}

outputs:
  nuclei: {image: film}             # into cells.ome.zarr/labels/nuclei, where viewers look for labels
  candidates: results/candidates.csv
  spots: results/spots.csv
  counts: results/counts.csv

previews:                           # each shows the last time point
  composite:
    {op: show, input: film, composite: true, project: max, planes: yx, at: {t: -1}, width: 4,
     path: results/composite.png}
  outlines:
    {op: show, input: dapi, overlay: nuclei, outline: true, planes: yx, at: {t: -1}, width: 4,
     path: results/outlines.png}
  found:
    {op: show, input: foci, overlay: nuclei, outline: true, points: spots, project: max, planes: yx,
     at: {t: -1}, width: 4, path: results/found.png}
