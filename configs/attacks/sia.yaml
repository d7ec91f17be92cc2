# lit-adv test --config attacks/sia
model:
  class_path: lit_adv.SIA
  init_args: {eps: 16/255, steps: 10, copies: 20, blocks: 3}
