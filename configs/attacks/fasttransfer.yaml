# lit-adv test --config attacks/fasttransfer
model:
  class_path: lit_adv.FastTransfer
  init_args: {eps: 16/255, passes: 50}
