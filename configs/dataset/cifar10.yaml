# 5,000 CIFAR-10 test images, upscaled: the paper's first tier.
source: cifar10
limit: 5000
