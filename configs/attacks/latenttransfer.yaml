# lit-adv test --config attacks/latenttransfer
model:
  class_path: lit_adv.LatentTransfer
  init_args: {surrogate: convnext_tiny.fb_in1k, max_ssim_drop: 0.05, passes: 144}
