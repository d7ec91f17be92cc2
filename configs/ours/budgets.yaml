description: FastTransfer by passes and at BSR's PSNR, and SubtleTransfer under two budgets
data: {limit: 1000, size: 224}
surrogates: [resnet50.a1_in1k]
eval:
  targets: [inception_v3.tv_in1k, resnet18.a1_in1k, "hf:google/vit-base-patch16-224"]
attacks:
  - {attack: FastTransfer, passes: 20}
  - {attack: SubtleTransfer, min_ssim: 0.9, min_psnr: 30}
  - {attack: SubtleTransfer, min_ssim: 0.95, min_psnr: 34, passes: 50}
  - {attack: FastTransfer, passes: 20, eps: 12/255}
  - {attack: FastTransfer, passes: 5}
  - {attack: FastTransfer, passes: 50}
  - {attack: FastTransfer, passes: 200}
  - {attack: FastTransfer, passes: 400}
