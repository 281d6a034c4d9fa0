# ResNet-18, trained on ImageNet with timm's A1 recipe.
source: timm
name: resnet18.a1_in1k
family: CNN
