description: FastTransfer with one part left out, at a budget small enough to show the differences
data: {size: 224}
surrogates: [resnet50.a1_in1k]
eval:
  targets: [convnext_tiny.fb_in1k, vit_base_patch16_224.augreg2_in21k_ft_in1k]
model: {passes: 20, eps: 6/255}
attacks:
  - FastTransfer
  - benchmarks.ablation.NoViews
  - benchmarks.ablation.NoRivals
  - benchmarks.ablation.NoBlur
  - benchmarks.ablation.HardRelu
  - benchmarks.ablation.FullBranches
  - benchmarks.ablation.NoSmoothing
