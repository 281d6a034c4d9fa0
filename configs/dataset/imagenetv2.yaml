# The 2,000 ImageNetV2 images of classes 0 to 199: the paper's second tier.
source: imagenetv2
class_range: [0, 199]
