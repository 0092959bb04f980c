format: 1
description: The published FFDNet and DnCNN, from Kai Zhang's KAIR
licence: MIT
files:
  ffdnet_gray.pth:
    url: https://github.com/cszn/KAIR/releases/download/v1.0/ffdnet_gray.pth
    sha256: 3c592bc022b4ec609e5e3b03776267c6297eba2714fd3c5f5dae62c12f7ac9c3
  dncnn_25.pth:
    url: https://github.com/cszn/KAIR/releases/download/v1.0/dncnn_25.pth
    sha256: 0451a70de9b672ae037270498fbb1c17a1c1c4403785df586ff65df5b858e5b0
