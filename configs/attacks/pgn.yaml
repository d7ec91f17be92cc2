# lit-adv test --config attacks/pgn
model:
  class_path: lit_adv.PGN
  init_args: {eps: 16/255, steps: 10, copies: 20, radius: 3.0, balance: 0.5}
