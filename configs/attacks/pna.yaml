# lit-adv test --config attacks/pna
model:
  class_path: lit_adv.PNA
  init_args: {eps: 16/255, steps: 10, patches: 14, keep: 130/196}
