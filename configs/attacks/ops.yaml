# lit-adv test --config attacks/ops
model:
  class_path: lit_adv.OPS
  init_args: {eps: 16/255, steps: 10, noises: 10, chains: 20}
