# @package _global_
# The paper's protocol: twelve models, 5,000 and 2,000 images, ten levels. Best on a GPU.
models:
  [rn18, rn50, rn18_cifar10, rn50_cifar10, rn18_random, rn50_random,
   vit_tiny, deit_tiny, dinov2_base, clip_b32, blip_b16, llava_tower]
