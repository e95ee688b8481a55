#!/bin/sh
# Makes the benchmarks' bundles: the 32 px ones from half-precision weights, and the field ones with `train`.
set -eu
[ $# -eq 2 ] || { echo "usage: $0 DATA OUT" >&2; exit 2; }
data=$1 out=$2 weights=$(dirname "$0")/weights

for source in things/source office31/amazon meters/source sky/source parking/source room; do
    edgetailor train "$data/$source" --out "$out/${source%%/*}"
done

# The ResNet-20 that the published methods were scored with (88.1%), through: edgetailor export --weights
edgetailor import "$weights/resnet20-cifar10.safetensors" --arch resnet20 --data "$data/cifar10/train" \
    --mean 0.47 --std 0.25 --out "$out/objects"

# From: edgetailor train DATA/cifar10/train --arch mafdnet --epochs 12 --mirror; edgetailor export --weights
edgetailor import "$weights/mafdnet-cifar10.safetensors" --arch mafdnet --data "$data/cifar10/train" \
    --mean 0.49,0.481,0.447 --std 0.247,0.244,0.264 --out "$out/mafdnet"

# From: edgetailor train DATA/cifar10/train --arch mafdnet-fast --epochs 16 --mirror --distillation; edgetailor export --weights
edgetailor import "$weights/mafdnet-fast-cifar10.safetensors" --arch mafdnet-fast --data "$data/cifar10/train" \
    --mean 0.492,0.484,0.448 --std 0.248,0.244,0.263 --out "$out/fast"

# From: edgetailor train DATA/digits/mnist-train --arch resnet20 --no-exits --epochs 4; edgetailor export --weights
edgetailor import "$weights/resnet20-mnist.safetensors" --arch resnet20 --data "$data/digits/mnist-train" \
    --mean 0.131 --std 0.29 --out "$out/digits"

# From: edgetailor train DATA/signs/train --arch resnet20 --no-exits --epochs 6; edgetailor export --weights
edgetailor import "$weights/resnet20-signs.safetensors" --arch resnet20 --data "$data/signs/train" \
    --mean 0.399,0.367,0.373 --std 0.281,0.273,0.281 --out "$out/signs"
