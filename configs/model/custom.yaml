# Any nn.Module, from a Hydra _target_.
source: custom
module:
  _target_: null
