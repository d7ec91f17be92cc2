# lit-adv test --config attacks/tgr
model:
  class_path: lit_adv.TGR
  init_args: {eps: 16/255, steps: 10}
