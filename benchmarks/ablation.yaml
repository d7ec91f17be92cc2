description: FastTransfer with one part left out, at a budget small enough to show the differences
surrogates: [resnet50.a1_in1k]
eval:
  targets: [inception_v3.tv_in1k, "hf:google/vit-base-patch16-224"]
model: {passes: 20, eps: 8/255}
attacks:
  - FastTransfer
  - benchmarks.ablation.NoViews
  - benchmarks.ablation.NoPush
  - benchmarks.ablation.NoBlur
  - benchmarks.ablation.HardRelu
  - benchmarks.ablation.FullBranches
  - benchmarks.ablation.NoSmoothing
  - benchmarks.ablation.FullSize
