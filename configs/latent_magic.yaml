# Latent Magic at the settings behind the paper's figures:  lit-adv test --config latent_magic --data.root DIR
model:
  class_path: lit_adv.LatentMagic
  init_args:
    surrogate: resnet50.a1_in1k
    vae: stabilityai/sd-vae-ft-mse
    steps: 30
    lr: 0.005
eval:
  targets: [resnet18.a1_in1k, inception_v3.tv_in1k]
