# A hand-written network.
source: custom
pretrained: false
module: {_target_: tiny_nets.Net}
preprocess: {size: 16, mean: [0.5, 0.5, 0.5], std: [0.25, 0.25, 0.25]}
