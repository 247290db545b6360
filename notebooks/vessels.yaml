# The length and the radius of each branch in a fluorescence stack of vessels.
# `python -m phantoms.vessels` makes the stack, and `volmorph run vessels.yaml` runs this.

inputs:
  scan: vessels.tif                         # it records its spacing

steps:                                      # a step's input is the last volume before it, unless it names another
  # Find the vessels. The filter ignores the haze. Cells respond too, but they are small.
  tubes: {op: sato, sigmas: [2um, 3um], black_ridges: false}
  tubular: {op: binarize, threshold: otsu}
  trees: {op: remove_small_objects, min_size: 2000um3}
  near: {op: binary_dilation, structure: "ball:3um"}

  # The filter does not keep widths. Put each wall where the brightness falls to half of the vessel's own.
  smooth: {op: gaussian_filter, input: scan, sigma: 0.7um}
  contrast: {op: white_tophat, size: 15um}
  peak: {op: maximum_filter, size: 7um}
  inside: {op: calculate, expression: near and contrast > peak / 2}
  large: {op: remove_small_objects, min_size: 2000um3}
  vessels: {op: binary_fill_holes}          # a hole would leave a shell in the skeleton

  # Thin the vessels to centre lines, and measure along those. Smoothing takes the zigzag out of the lengths.
  thickness: {op: local_thickness, dtype: float32}
  radius: {op: calculate, expression: thickness / 2}
  lines: {op: skeletonize, input: vessels, prune: 10um}
  network: {op: skeleton_graph, distances: radius, smoothing: 8, named_columns: true}

outputs:
  vessels: results/vessels/vessels.zarr
  lines: results/vessels/lines.zarr
  network.branches: results/vessels/branches.csv
  network.junctions: results/vessels/junctions.csv

previews:
  thickness: {op: show, input: scan, overlay: thickness, project: max, planes: yx, path: results/vessels/thickness.png}
  network: {op: show, input: scan, overlay: lines, opacity: 1, points: network.junctions, project: max, planes: yx, path: results/vessels/network.png}
  radii: {op: plot_distribution, input: network.branches, column: radius_mean, weight: length, path: results/vessels/radii.png}
