# ResNet-50, trained on CIFAR-10 at 32 pixels.
source: cifar_resnet
name: edadaltocg/resnet50_cifar10
family: CNN
options:
  model_name: resnet50
