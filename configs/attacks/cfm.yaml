# lit-adv test --config attacks/cfm
model:
  class_path: lit_adv.CFM
  init_args: {eps: 16/255, steps: 300, targeted: true, probability: 0.1, share: 0.75}
