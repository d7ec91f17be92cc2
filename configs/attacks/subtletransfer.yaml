# lit-adv test --config attacks/subtletransfer
model:
  class_path: lit_adv.SubtleTransfer
  init_args: {min_ssim: 0.9, min_psnr: 30, passes: 150, space: pixel}
