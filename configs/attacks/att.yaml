# lit-adv test --config attacks/att
model:
  class_path: lit_adv.ATT
  init_args: {eps: 16/255, steps: 10, adaptation: 0.01, patches: 14}
