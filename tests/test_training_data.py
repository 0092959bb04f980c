"""The shots that training sees: generated scenes, a rig, and a user's videos and pairs."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import tifffile
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from simulator import make_mask, make_moving_spot, pad_to_sensor, simulate_streak
from training_helpers import IGNORE_LIGHTNING_ADVICE, run_training

import unfold
from unfold import InputError
from unfold.config.data import DataConfig
from unfold.data import events, held_out
from unfold.data.scenes import SCENE_TYPES, sample_scene
from unfold.data.shots import SimulatedShots
from unfold.errors import InputWarning
from unfold.weights.checkpoint import read_header
from unfold.weights.lookup import CHECKPOINTS

pytestmark = IGNORE_LIGHTNING_ADVICE


def build_data(name="quick", **data):
    return unfold.ShotDataModule(unfold.load_config(name, {"data": data, "train.steps": 12}))


def make_decay(index, frame_count=24):
    """A video whose first pixel falls by 2630:1, and whose second pixel tells the `index`."""
    video = 2630.0 ** -np.linspace(0, 1, frame_count)[:, None, None] * np.ones((12, 10))
    video[:, 0, 1] *= index / 100
    return video.astype(np.float32)


def save_decays(count):
    Path("videos").mkdir(exist_ok=True)
    for index in range(count):
        np.save(f"videos/{index}.npy", make_decay(index))


def list_indices(loader):
    return [round(100 * float(video[0, 0, 1])) for batch in loader for video in batch.truth]


@pytest.mark.parametrize("scene_type", SCENE_TYPES)
def test_every_scene_type_is_seeded_and_within_0_to_1(scene_type):
    for seed, shape in enumerate([(1, 9, 7), (8, 33, 20), (40, 24, 24)]):
        video = sample_scene(scene_type, shape, seed)
        assert video.shape == shape
        assert 0 <= video.min() <= video.max() <= 1
        assert torch.equal(video, sample_scene(scene_type, shape, seed))


def test_held_out_scene_types_are_in_no_training_mix():
    names = {name for name, generate in SCENE_TYPES.items() if generate.__module__ == held_out.__name__}
    assert names
    assert not names & set(events.GENERATORS)
    assert not any(names & set(read_header(path).config.data.scenes) for path in CHECKPOINTS.glob("*.safetensors"))


def test_simulated_shot_is_its_truth_through_its_operator():
    config = DataConfig(
        frames=(5, 9), mask={"grey": 1}, noise={"share": 0}, shear=(0.5, 1.5), unsheared=0.5, second_view=0.5
    )
    for step in range(6):
        shot, truth = SimulatedShots(config, seed=0)[step].simulate()
        torch.testing.assert_close(shot.operator(truth), shot.streak, atol=1e-4, rtol=1e-4)


def test_textures_come_from_the_given_directory():
    Path("mine").mkdir()
    Image.fromarray(np.full((20, 30, 3), 90, np.uint8)).save("mine/Flat.PNG")
    np.save("mine/skipped.npy", make_decay(0))
    with pytest.warns(InputWarning, match=r"skipped\.npy"):
        assert SimulatedShots(DataConfig(folder="mine"), 0)[0].truth.numpy() == pytest.approx(1, abs=1e-3)
    with pytest.raises(InputError, match="nowhere does not exist"):
        SimulatedShots(DataConfig(folder="nowhere"), 0)


def test_fine_tuning_takes_mask_noise_and_misalignment_from_the_rig():
    mask = make_mask((20, 30), element=3, blur=0.5)
    calibration = {"gain": 3, "read_noise": 2, "noise_correlation": 0.8, "standard_errors": {"offset": 0.2}}
    unfold.Rig(mask=mask, sweep="right", shear=0.5, **calibration).save("rig.yaml")
    data = build_data("fine-tune", rig="rig.yaml", height=30, width=20, frames=8, scenes={"decay": 1})
    batches = list(data.train_dataloader())
    view, exposure = batches[0].views[0], batches[0].exposures[0]
    np.testing.assert_allclose(view.mask[0], np.rot90(mask, -1), atol=0.01)
    assert (view.shear, exposure.detectors[0], exposure.noise_correlation) == (0.5, (3, 2), 0.8)
    errors = torch.cat([batch.true_views[0].mask - batch.views[0].mask for batch in batches])
    assert errors.square().mean().sqrt() == pytest.approx(0.2 * np.hypot(*np.std(np.gradient(mask), (1, 2))), rel=0.4)


def test_fine_tuning_blurs_the_streak_image_as_inference_does():
    mask = make_mask((24, 24), element=2)
    unfold.Rig(mask=mask, blur=1.5).save("rig.yaml")
    data = build_data(rig="rig.yaml", height=24, width=24, frames=8)
    shot, truth = next(iter(data.train_dataloader())).simulate()
    expected = gaussian_filter(simulate_streak(truth[0].numpy(), mask), 1.5, mode="constant")
    assert np.linalg.norm(shot.streak[0].numpy() - expected) < 0.01 * np.linalg.norm(expected)


def test_videos_of_every_format_are_used_as_they_are():
    Path("videos/nested/frames").mkdir(parents=True)
    np.save("videos/a.npy", make_decay(1))
    scipy.io.savemat("videos/b.mat", {"video": make_decay(2).transpose(1, 2, 0)})
    tifffile.imwrite("videos/nested/c.tif", 1e4 * make_decay(3, frame_count=17))
    for index, frame in enumerate(make_decay(4)):
        tifffile.imwrite(f"videos/nested/frames/{index}.tif", frame)
    data, seen = build_data(videos="videos"), set()
    for loader in (data.train_dataloader(), data.val_dataloader(), data.test_dataloader()):
        for video in (video for batch in loader for video in batch.truth):
            index = round(100 * float(video[0, 0, 1]))
            np.testing.assert_allclose(video, make_decay(index, 17 if index == 3 else 24), rtol=1e-5)
            seen.add(index)
    assert seen == {1, 2, 3, 4}


def test_videos_are_cropped_and_augmented_on_request():
    save_decays(3)
    batches = build_data(videos="videos", frames=6, width=4, augment=["reverse"]).train_dataloader()
    videos = torch.cat([batch.truth for batch in batches])
    assert videos.shape[1:] == (6, 12, 4)
    ratios = (videos[:, 1:, 1] / videos[:, :-1, 1]).log() / (np.log(2630) / 23)
    assert set(ratios.round(decimals=3).unique().tolist()) == {-1, 1}


def test_split_is_seeded_and_never_overlaps(monkeypatch):
    monkeypatch.setattr("unfold.data.files.CACHE_BYTES", 3 * make_decay(0).nbytes)  # data larger than the cache
    save_decays(20)
    for index in range(20):
        np.save(f"videos/copy of {index}.npy", make_decay(index).astype(float))
    data = build_data(videos="videos", split={"test": 0.2})
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    train, validation, test = (set(list_indices(loader)) for loader in loaders)
    assert (len(validation), len(test)) == (2, 4)
    assert len(train | validation | test) == len(train) + 6
    assert {int(Path(name).stem.split()[-1]) for name in data.list_files()["test"]} == test

    listed = [f"videos/{index}.npy" for index in reversed(range(20))]
    assert set(list_indices(build_data(videos=listed, split={"test": 0.2}).test_dataloader())) == test
    assert set(list_indices(build_data(videos=listed, split={"test": 0.2, "seed": 1}).test_dataloader())) != test


def test_separate_validation_videos_must_differ_from_the_training_videos():
    save_decays(4)
    np.save("other.npy", make_decay(50))
    overrides = {"data.videos": "videos", "validation.videos": "other.npy"}
    assert list_indices(unfold.ShotDataModule(unfold.load_config("quick", overrides)).val_dataloader()) == [50]
    np.save("other.npy", make_decay(2))
    with pytest.raises(InputError, match=r"other\.npy equals the data file videos.2\.npy"):
        unfold.ShotDataModule(unfold.load_config("quick", overrides)).list_files()


@pytest.mark.parametrize("values", [None, np.zeros((4, 8, 8)), np.full((4, 8, 8), np.nan)])
def test_unusable_video_is_named(values):
    save_decays(3)
    Path("videos/notes.txt").write_text("notes")
    with pytest.warns(InputWarning, match="notes.txt"):
        build_data(videos="videos").list_files()
    Path("videos/notes.txt").unlink()
    Path("videos/bad.npy").write_bytes(b"damaged")
    if values is not None:
        np.save("videos/bad.npy", values)
    with pytest.raises(InputError, match=r"bad\.npy"):
        build_data(videos="videos").list_files()


def test_run_on_videos_records_its_split_and_rejects_other_files():
    save_decays(4)
    assert "test/psnr" in run_training(data__videos="videos", train__steps=1).scores
    assert [len(names) for names in json.loads(Path("run/split.json").read_text()).values()] == [2, 1, 1]
    save_decays(5)
    with pytest.raises(InputError, match="data files differ"):
        run_training(data__videos="videos")


def test_pairs_are_matched_calibrated_and_trained_on():
    mask = make_mask((40, 48))
    unfold.Rig(mask=mask, sweep="right", dark=100).save("rig.yaml")
    videos = [make_moving_spot() * np.linspace(1, end, 8)[:, None, None] for end in (0.2, 0.5, 2)]
    streaks = [100 + 500 * simulate_streak(video, mask, sweep="right") for video in videos]
    for name in ("streak", "truth"):
        Path("pairs", name).mkdir(parents=True)
    np.save("pairs/streak/a.npy", streaks[0])
    tifffile.imwrite("pairs/truth/a.tif", videos[0])
    tifffile.imwrite("pairs/b_streak.tif", streaks[1])
    np.save("pairs/b_truth.npy", 255 * videos[1])
    np.savez("pairs/c.npz", streak=streaks[2], truth=videos[2])
    data = build_data(pairs="pairs", rig="rig.yaml")
    for loader in (data.train_dataloader(), data.val_dataloader(), data.test_dataloader()):
        shot, truth = next(iter(loader))[0].normalize()
        assert (shot.operator(truth) - shot.streak).norm() < 0.02 * shot.streak.norm()
    assert run_training(data={"pairs": "pairs", "rig": "rig.yaml", "batch": 1}, validation={}).scores["test/psnr"] > 10

    np.save("pairs/b_truth.npy", videos[1] * (np.arange(48) < 10))
    with pytest.warns(InputWarning, match=r"b_truth\.npy does not explain"):
        files = build_data(pairs="pairs", rig="rig.yaml", split={"test": 0}).list_files()
    assert [len(names) for names in files.values()] == [1, 1, 0]
    Path("pairs/b_truth.npy").unlink()
    with pytest.raises(InputError, match=r"b_streak\.tif has no partner"):
        build_data(pairs="pairs", rig="rig.yaml").list_files()


def test_truth_of_a_whole_sensor_pair_is_aligned_in_time():
    mask, sensor = make_mask((40, 48), element=2), (120, 64)
    np.save("static.npy", 1000 * pad_to_sensor(mask, 30, 8, sensor))
    Path("pairs").mkdir()
    for peak_frame in (4, 19):  # far from the middle of the 24 frames, where the estimated window puts the event
        video = make_moving_spot(24) * np.exp(-(((np.arange(24) - peak_frame) / 2) ** 2))[:, None, None]
        streak = pad_to_sensor(simulate_streak(video, mask), 25, 8, sensor)
        np.savez(f"pairs/{peak_frame}.npz", streak=1000 * streak, truth=video)
    data = build_data(pairs="pairs", mask={"file": "static.npy"}, split={"test": 0})
    for loader in (data.train_dataloader(), data.val_dataloader()):
        shot, truth = next(iter(loader))[0].normalize()
        assert (shot.operator(truth) - shot.streak).norm() < 0.03 * shot.streak.norm()


def test_mask_does_not_hide_small_scene():
    class PointShots(SimulatedShots):
        def sample_video(self, sampler, shape, seed):
            video = torch.zeros(shape)
            video[:, 8, 8] = 1
            return video

    batch = PointShots(DataConfig(frames=4, height=16, width=16, batch=24, mask={"open": 0.6}), 0)[0]
    assert batch.views[0].mask[:, 8, 8].min() > 0.5
