# lit-adv test --config attacks/bsr
model:
  class_path: lit_adv.BSR
  init_args: {eps: 16/255, steps: 10, copies: 20, blocks: 3, rotation: 24.0}
