# TRAP at the paper's settings:  lit-adv test --config trap --data.root DIR
model:
  class_path: lit_adv.TRAP
  init_args:
    surrogate: inception_v3.tv_in1k
    eps: 16/255
    steps: 300
    baseline_steps: 4
data:
  resize: squash
eval:
  targets: [resnet50.a1_in1k, resnet18.a1_in1k]
  corruptions: ["noise:0.05", "blur:1.0", "jpeg:75"]
