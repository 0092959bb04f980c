"""Image priors. Each is called as `denoiser(video, sigma)`."""
