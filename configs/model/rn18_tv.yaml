# ResNet-18, trained on ImageNet by torchvision: independent of rn18.
source: timm
name: resnet18.tv_in1k
family: CNN
