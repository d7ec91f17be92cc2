# lit-adv test --config attacks/vmifgsm
model:
  class_path: lit_adv.VMIFGSM
  init_args: {eps: 16/255, steps: 10, copies: 20, radius: 1.5}
