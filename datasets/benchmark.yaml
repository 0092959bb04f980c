format: 1
description: The five test scenes of the PnP-FFDNet paper, from the video snapshot imaging benchmark
licence: see the two source repositories; for testing only, never for training or tuning
files:
  runner.mat:
    url: https://raw.githubusercontent.com/liuyang12/PnP-SCI_python/9a9eae5d8c357d6bf0e8b808f9dd2af45d00e85a/dataset/cacti/grayscale_benchmark/runner40_cacti.mat
    sha256: 188b0151d15d9008e5ebd819af98b6ec09bc319d6ef7bfb0f6e7e322da8e41d4
  traffic.mat:
    url: https://raw.githubusercontent.com/liuyang12/PnP-SCI_python/9a9eae5d8c357d6bf0e8b808f9dd2af45d00e85a/dataset/cacti/grayscale_benchmark/traffic48_cacti.mat
    sha256: b43d542d3eef97d2bb5d666ff36f5dd60239d35bbcf2b17121c923b019318cf4
  drop.mat:
    url: https://raw.githubusercontent.com/liuyang12/PnP-SCI_python/9a9eae5d8c357d6bf0e8b808f9dd2af45d00e85a/dataset/cacti/grayscale_benchmark/drop40_cacti.mat
    sha256: e0ebedb2d2b908a3e08c84d4246893213a30b4d76544f83cab3e65e3d5de5a7c
  kobe.npz:
    url: https://raw.githubusercontent.com/integritynoble/pwm-public/b29fa337ad133a0326a5b4ae07361073bd309a85/pwm-team/pwm_product/demos/cacti/sample_01/ground_truth.npz
    sha256: e60b87e3d41d46562d6c7ca4c3adb47ee12e44f8e1a1b8452e2921097b5da313
  crash.npz:
    url: https://raw.githubusercontent.com/integritynoble/pwm-public/b29fa337ad133a0326a5b4ae07361073bd309a85/pwm-team/pwm_product/demos/cacti/sample_05/ground_truth.npz
    sha256: f70219ce5a177cc0c54d836ba873f5357a7e6ddc7f009e80056354e236c30597
