# An untrained ResNet-18 of few channels.
source: timm
name: resnet18
label: cnn
family: CNN
pretrained: false
preprocess: {size: 32}
options: {channels: [8, 12, 16, 24], zero_init_last: false}
