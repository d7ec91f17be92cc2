description: Every iterative pixel attack at about 20 gradient passes per image, with eps 16/255
data: {limit: 1000, size: 224}
surrogates: [resnet50.a1_in1k]
eval:
  targets:
    - convnext_tiny.fb_in1k
    - swin_tiny_patch4_window7_224.ms_in1k
    - efficientnet_b0.ra_in1k
    - vit_base_patch16_224.augreg2_in21k_ft_in1k
model: {steps: 20}
attacks:
  - IFGSM
  - PGD
  - MIFGSM
  - NIFGSM
  - DIMIFGSM
  - TIMIFGSM
  - AIMIFGSM
  - SGM
  - TAP
  - ILA
  - DGILA
  - ILAPP
  - DGILAPP
  - TRAP
  - ILPD
  - {attack: FIA, steps: 10, copies: 10}
  - {attack: BFA, steps: 12, copies: 10}
  - {attack: SIM, steps: 4}
  - {attack: DEM, steps: 4}
  - {attack: Admix, steps: 5, partners: 2, scales: 2}
  - {attack: SSM, steps: 10, copies: 2}
  - {attack: SIA, steps: 10, copies: 2}
  - {attack: BSR, steps: 10, copies: 2}
  - {attack: VMIFGSM, steps: 5, copies: 3}
  - {attack: PGN, steps: 10, copies: 1}
  - {attack: MEF, steps: 10, copies: 2}
  - {attack: OPS, steps: 10, noises: 1, chains: 1}
  - {attack: FastTransfer, passes: 20}
