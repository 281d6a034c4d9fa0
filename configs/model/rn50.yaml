# ResNet-50, trained on ImageNet with timm's A1 recipe.
source: timm
name: resnet50.a1_in1k
family: CNN
