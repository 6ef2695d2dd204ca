import av
import h5py
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

import wamprobe_jax as wp
from wamprobe_jax.comparing.run_pairing import run_paths
from wamprobe_jax.evaluation.saved.array_checks import unique_ids
from wamprobe_jax.storage.prediction_files import open_arrays
from wamprobe_jax.storage.user_arrays import Rows

RANDOM = np.random.default_rng(0)
# Eighths below 8 are exact in bfloat16.
TRUTH = RANDOM.integers(-63, 64, (12, 2, 3, 4)).astype(np.float32) / 8
PREDICTED = TRUTH[::-1].copy()
FRAMES = RANDOM.integers(0, 256, (3, 2, 4, 16, 16, 3), np.uint8)


def save_hdf5(path, arrays):
    with h5py.File(path := path.with_suffix(".h5"), "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")
    return path


def save_safetensors(path, arrays):
    save_file(arrays, path := path.with_suffix(".safetensors"))
    return path


def save_npz(path, arrays):
    np.savez(path := path.with_suffix(".npz"), **arrays)
    return path


def save_npy(path, arrays):
    path.mkdir(parents=True)
    for name, array in arrays.items():
        np.save(path / f"{name}.npy", array)
    return path


def save_contexts(path, arrays):
    for name, array in arrays.items():
        save_npy(path / name, dict(enumerate(array)))
    return path


def save_clip(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264rgb", 10, {"qp": "0", "preset": "ultrafast"})
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], "rgb24"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())


def whole(path):
    with open_arrays(path) as arrays:
        return {name: rows.whole() for name, rows in arrays.items()}


@pytest.mark.parametrize("dtype", [np.float64, jnp.bfloat16])
@pytest.mark.parametrize("save", [save_hdf5, save_safetensors, save_npz, save_npy, save_contexts])
def test_every_layout_gives_the_rows_that_are_asked_for(tmp_path, save, dtype):
    path = save(tmp_path / "mine", {"predicted": PREDICTED.astype(dtype), "truth": TRUTH})
    rows = np.array([11, 2, 3, 2, 10])
    with open_arrays(path) as arrays:
        assert arrays["predicted"].dtype == (np.float64 if dtype is np.float64 else np.float32)
        np.testing.assert_array_equal(arrays["predicted"][rows], PREDICTED[rows])
        np.testing.assert_array_equal(arrays["truth"].whole(), TRUTH)
    assert run_paths(str(tmp_path / "min*")) == [path]


def test_shards_of_two_formats_join_with_their_ids(tmp_path):
    save_safetensors(tmp_path / "a", {"predicted": TRUTH[:2], "context_ids": np.array([7.0, 8.0])})
    ids = np.array(["ü", "x" * 100], h5py.string_dtype())
    save_hdf5(tmp_path / "b", {"predicted": TRUTH[2:4], "context_ids": ids})
    found = whole(tmp_path)
    np.testing.assert_array_equal(found["predicted"], TRUTH[:4])
    assert found["context_ids"].tolist() == ["7", "8", "ü", "x" * 100]


def test_token_latents_in_bfloat16_are_scored_as_one_vector_and_matched_by_id(tmp_path):
    order = RANDOM.permutation(12)
    arrays = {
        "predicted": PREDICTED[order].reshape(12, 2, 3, 2, 2).astype(jnp.bfloat16),
        "truth": TRUTH.reshape(12, 2, 3, 2, 2),
        "context_ids": order.astype(float),
        "truth_ids": np.arange(12),
    }
    path = save_safetensors(tmp_path / "mine", arrays)
    result = wp.score(path, future="latents", metrics="feature_ade")
    found = result.summary["results"]["arrays"]["mine"]["metrics"]["feature_ade"]["mean"]
    assert found == pytest.approx(np.linalg.norm(PREDICTED - TRUTH, axis=-1).mean(), rel=1e-5)
    with pytest.raises(wp.InputError, match="--future latents"):
        wp.score(path)


def test_tokens_whose_axes_are_swapped_are_refused():
    truth = np.zeros((2, 2, 3, 4, 5))
    with pytest.raises(wp.InputError, match=r"predicted must end in \(4, 5\)"):
        wp.score(predicted=truth.swapaxes(3, 4), truth=truth, future="latents")


def test_ids_are_the_same_only_as_whole_numbers():
    def ids(values):
        return unique_ids("ids", Rows("ids", [np.array(values)])).tolist()

    assert ids([1.0, -2.0]) == ids([1, -2]) == ["1", "-2"]
    assert ids(["1", "1.0", "01", "1.10"]) == ["1", "1.0", "01", "1.10"]
    for odd in ([0.5], [np.nan], np.float32([2**24 + 2]), ["1", "1"]):
        with pytest.raises(wp.InputError, match=r"whole numbers|repeats"):
            ids(odd)


def test_ids_with_a_point_keep_their_released_hashes_and_pair_with_plain_ones():
    def scored(**ids):
        return wp.score(predicted=PREDICTED, truth=TRUTH, metrics="ade", **ids)

    numbers = np.arange(12)
    texts = numbers.astype(float).astype(str)
    pointed = scored(context_ids=numbers, truth_ids=texts, episodes=numbers // 2 * 1.0)
    assert pointed.per_context["context_id"].to_pylist() == texts.tolist()
    described = pointed.summary["benchmarks"]["arrays"]
    released = {"context_ids": "31d19a44b931", "episodes": "66614ce832a8"}
    assert {name: described["recipe"]["arrays"][name][:12] for name in released} == released
    assert described["identity"][:12] == "b0eff1ae531c"
    (row,) = wp.compare(pointed, scored(context_ids=numbers, episodes=numbers // 2)).comparisons
    assert (row["n"], row["difference"]) == (12, 0)
    with pytest.raises(wp.InputError, match="different values of episodes"):
        wp.compare(pointed, scored(context_ids=numbers, episodes=numbers // 3))


@pytest.fixture
def clips(tmp_path):
    for name, frames in (("predicted", 255 - FRAMES), ("truth", FRAMES)):
        for context, branches in zip(("c2", "c10", "c11"), frames, strict=True):
            for branch, clip in enumerate(branches):
                save_clip(tmp_path / name / context / f"{branch}.mp4", clip)
    return tmp_path


def test_clips_are_frames_and_their_folders_are_ids(clips):
    found = whole(clips)
    np.testing.assert_array_equal(found["predicted"], 255 - FRAMES)
    np.testing.assert_array_equal(found["truth"], FRAMES)
    assert found["context_ids"].tolist() == ["c2", "c10", "c11"]
    np.save(clips / "context_ids.npy", ["c11", "c10", "c2"])
    np.testing.assert_array_equal(whole(clips)["truth"], FRAMES[::-1])


def test_a_context_without_predicted_clips_keeps_its_truth(clips):
    (clips / "predicted" / "c10").rename(clips / ".lost")
    found = whole(clips)
    assert found["context_ids"].tolist() == ["c2", "c11"]
    assert found["truth_ids"].tolist() == ["c2", "c10", "c11"]


def test_a_clip_is_read_only_with_its_context_and_its_fault_is_named(clips):
    clip = clips / "truth" / "c11" / "1.mp4"
    content = clip.read_bytes()
    with open_arrays(clips) as arrays:
        for spoil, message in (
            (lambda: save_clip(clip, FRAMES[0, 0, :3]), r"1\.mp4 is uint8 \(3, 16"),
            (lambda: clip.write_bytes(content[:2000]), r"1\.mp4 is cut"),
            (lambda: clip.write_text("version https://git-lfs.github.com/spec/v1"), "LFS pointer"),
            (clip.unlink, "Only one of .*c11.* has '1'"),
        ):
            spoil()
            np.testing.assert_array_equal(arrays["truth"][np.arange(2)], FRAMES[:2])
            with pytest.raises(wp.InputError, match=message):
                arrays["truth"].whole()


def test_loose_and_long_clips_are_refused(tmp_path, monkeypatch):
    save_clip(tmp_path / "a" / "predicted" / "c0_b0.mp4", FRAMES[0, 0])
    with pytest.raises(wp.InputError, match=r"predicted/CONTEXT/BRANCH\.mp4"):
        whole(tmp_path / "a")
    save_clip(tmp_path / "b" / "predicted" / "c0" / "b0.mp4", FRAMES[0, 0])
    monkeypatch.setattr("wamprobe_jax.storage.clips.MAX_CLIP_BYTES", 1000)
    with pytest.raises(wp.InputError, match="GiB of pixels"):
        whole(tmp_path / "b")


@pytest.mark.parametrize("save", [save_hdf5, save_safetensors, save_npy])
def test_a_cut_file_is_named(tmp_path, save):
    path = save(tmp_path / "mine", {"predicted": TRUTH})
    file = path / "predicted.npy" if path.is_dir() else path
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(wp.InputError, match=f"{file.name}.*cut"):
        whole(path)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: file.create_group("predicted"), "is a group"),
        (lambda file: file.create_dataset("predicted", (9, 9), "f"), "nothing was written"),
        (
            lambda file: file.create_dataset("predicted", (10**9,), "f", chunks=(8,)).write_direct(
                np.ones(1, "f"), dest_sel=np.s_[:1]
            ),
            "10,000 times its size",
        ),
        (
            lambda file: file.create_dataset("predicted", (9,), "f", external=[("lost", 0, 36)]),
            "stored in other files",
        ),
    ],
)
def test_hdf5_that_would_read_as_zeros_is_refused(tmp_path, write, message):
    with h5py.File(tmp_path / "mine.h5", "w") as file:
        write(file)
    with pytest.raises(wp.InputError, match=message):
        whole(tmp_path / "mine.h5")


def test_pickled_objects_in_an_npy_are_refused(tmp_path):
    with pytest.raises(wp.InputError, match="pickled"):
        whole(save_npy(tmp_path / "mine", {"predicted": np.array([{}])}))
