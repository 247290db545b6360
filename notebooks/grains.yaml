# The sizes, shapes and contacts of the grains in several CT scans of sand.
# `python -m phantoms.grains` makes the scans, and `volmorph run grains.yaml` runs this.

samples: scans/*/                       # a folder of slices for each sample

inputs:
  scan: {path: "{sample}", spacing: 10, units: um}    # slices do not say how far apart they are

steps:                                  # a step's input is the step before, unless it names another
  smooth: {op: gaussian_filter, sigma: 1}             # sizes without a unit are in voxels
  field: {op: cylinder_mask, axis: z}                 # the corners of a slice hold no data

  # Beam hardening makes the rim brighter. Fit that on the insides of the grains, and divide it out.
  rough: {op: binarize, input: smooth, threshold: otsu, mask: field}
  insides: {op: binary_erosion, structure: "ball:2"}
  flat: {op: flatten_radial, input: smooth, mask: insides, axis: z, degree: 2, method: divide, everywhere: true}

  # An edge lies halfway between pure grain and pure pore, so choose the threshold away from the edges.
  near: {op: binary_dilation, input: rough, structure: "ball:2"}
  pure: {op: calculate, expression: field and (insides or not near)}
  halfway: {op: threshold_isodata, input: flat, mask: pure}
  solid: {op: binarize, input: flat, threshold: halfway, mask: field}

  # Grains that touch are cut apart at their necks.
  labels: {op: split_objects, h: 1}

  grains: {op: measure, input: labels, shape: true, named_columns: true}
  contacts: {op: contacts, input: labels, named_columns: true}
  neighbours: {op: contacts, input: labels, per_object: true, named_columns: true}

outputs:
  labels: "results/{name}.zarr"         # one for each sample
  grains: results/grains.csv            # one for all, with a column `sample`
  contacts: results/contacts.csv
  neighbours: results/neighbours.csv

previews:
  slices: {op: show, input: scan, overlay: labels, outline: true, planes: [yx, zx], path: "results/{name}.png"}
  sizes: {op: plot_distribution, input: grains, weight: volume, cumulative: true, path: results/sizes.png}
  shapes: {op: plot_distribution, input: grains, column: sphericity, cumulative: true, path: results/shapes.png}
