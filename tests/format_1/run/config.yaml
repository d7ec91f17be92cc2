model:
  class_path: lit_adv.TRAP
  init_args:
    surrogate: test_resnet@model.pt:size=32:mean=0.5:std=0.5
    targeted: false
    precision: auto
    seed: 0
    eps: 0.18823529411764706
    norm: linf
    loss: ce
    steps: 8
    step_size: null
    momentum: 1.0
    probability: 0.9
    forms:
    - translate
    - rotate
    - scale
    - shear
    layer: auto
    baseline_steps: 4
    gamma: 0.8
    beta: 0.8
    aligned: false
    resize_rate: 1.0
data:
  root: data
  labels: null
  label_base: 0
  size: 32
  limit: null
  batch_size: null
  resize: crop
  crop_fraction: 1.0
  partial: false
  check_labels: true
  seed: 0
  num_workers: null
eval:
  targets:
  - test_resnet@model.pt:size=40:mean=0.5:std=0.5
  corruptions:
  - jpeg:50
  defences:
  - bits:3
  snapshots:
  - 2
  feature_shifts: true
  label: null
out: run
trainer:
  accelerator: auto
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: null
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: null
  log_every_n_steps: null
  enable_checkpointing: false
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
