# ResNet-50, trained on ImageNet by torchvision: independent of rn50.
source: timm
name: resnet50.tv_in1k
family: CNN
