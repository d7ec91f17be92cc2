description: Every iterative pixel attack at 100 gradient passes per image, with eps 16/255
data: {limit: 1000, size: 224}
surrogates: [resnet50.a1_in1k]
eval:
  targets: [inception_v3.tv_in1k, resnet18.a1_in1k, "hf:google/vit-base-patch16-224"]
model: {steps: 100}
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
  - {attack: FIA, steps: 70}
  - {attack: BFA, steps: 40}
  - {attack: SIM, steps: 20}
  - {attack: DEM, steps: 20}
  - {attack: Admix, steps: 10, partners: 2}
  - {attack: SSM, steps: 10, copies: 10}
  - {attack: SIA, steps: 10, copies: 10}
  - {attack: BSR, steps: 10, copies: 10}
  - {attack: VMIFGSM, steps: 10, copies: 9}
  - {attack: PGN, steps: 10, copies: 5}
  - {attack: MEF, steps: 20, copies: 5}
  - {attack: OPS, steps: 10, noises: 3, chains: 3}
  - {attack: FastTransfer, passes: 100}
