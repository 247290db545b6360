# Every kind of step and of output, and every key of an input and of an output that applies to them.
inputs:
  scan: {path: scan.zarr, axes: zyx, spacing: [2, 0.5, 0.5], units: um, origin: [10, 0, 0]}
steps:
  smooth: {op: gaussian_filter, sigma: 1}
  level: {op: threshold_otsu}
  levels: {op: multi_threshold_otsu, classes: 3}
  solid: {op: binarize, threshold: level}
  objects: {op: label}
  phases: {op: classify, input: smooth, thresholds: levels}
  depth: {op: distance_transform_edt, input: solid, dtype: float32}
  stack: {op: grey_erosion, input: scan, size: 3}
  annotated: {op: grey_dilation, input: scan, size: 3}
  sizes: {op: measure, input: objects, intensity: scan}
  columns: {op: measure, input: objects, intensity: depth}
  counts: {op: histogram, input: scan, bins: 8}
  means: {op: class_statistics, input: scan, thresholds: levels}
outputs:
  solid: out/solid.zarr
  depth: {path: out/depth.zarr, chunks: 8, shards: 16}
  smooth: {path: out/smooth.ome.zarr, chunks: 8, levels: 3}
  objects: {path: out/objects.ome.zarr, chunks: 12, levels: 2, labels: true}
  phases: {path: out/phases.ome.zarr, levels: 2, ome_version: 0.4}
  stack: out/stack.tif
  annotated: out/annotated.ome.tif
  sizes: out/sizes.csv
  columns: out/columns.parquet
  counts: out/counts.csv
  means: out/means.csv
