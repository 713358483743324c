//! Figures from the Python `@packplot` decorator.

use std::fs;

use serde_json::Value;

use super::{fixture, png_with_exif};
use crate::sandbox::{Sandbox, stderr};

#[test]
fn every_fixture_unpacks_to_its_expected_json_and_redraws() {
    let sandbox = Sandbox::new();
    for name in ["arrays.png", "lists.png", "opaque.png", "photo.jpg"] {
        let stem = &name[..name.len() - 4];
        sandbox.write(name, fixture(&format!("legacy-plots/{name}")));
        let expected: Value =
            serde_json::from_slice(&fixture(&format!("legacy-plots/{stem}.expected.json")))
                .unwrap();
        let output = sandbox.command(&["plot", "unpack", name]).env_clear().output().unwrap();
        assert_eq!(stderr(&output).contains("argument `transform`"), stem == "opaque");
        let arguments: Value =
            serde_json::from_str(&sandbox.read(&format!("{stem}/arguments.json"))).unwrap();
        assert_eq!(arguments, expected["arguments"]);
        assert_eq!(sandbox.read(&format!("{stem}/source.py")), expected["source"]);
        assert!(
            sandbox
                .refusal(&["plot", "redraw", name, "-o", "again.png"])
                .contains(expected["function"].as_str().unwrap())
        );
    }
    // The second redraw is of rlkit's own payload, which the first one leaves.
    sandbox.exits(0, &["plot", "redraw", "arrays.png", "-o", "again.png", "--run"]);
    sandbox.exits(0, &["plot", "redraw", "again.png", "-o", "again.svg", "--run"]);
    assert_eq!(image::image_dimensions(sandbox.path("again.png")).unwrap(), (640, 480));
    assert!(sandbox.read("again.svg").contains("奖励曲线"));
}

#[test]
fn every_dtype_byte_order_memory_order_and_container_comes_back() {
    let sandbox = Sandbox::new();
    let arguments = "
import collections, dill, json, pathlib, pickle, numpy as np
grid = np.arange(24).reshape(2, 3, 4) * 5 - 7
arrays = {
    f'{name}_{code}_{memory}': (grid / 3 if code[0] == 'f' else grid).astype(order + code, order=memory)
    for code in 'i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 b1 U3'.split() for name, order in [('little', '<'), ('big', '>')] for memory in 'CF'
} | dict(empty=np.zeros((2, 0)), point=np.array(1.5), strided=grid[::-1, ::2], tiny=np.array([6e-8], 'f2'))
Pair = collections.namedtuple('Pair', 'a b')
arguments = arrays | dict(
    nested={'a': [(1, {'b': grid})], 2: None}, ordered=collections.OrderedDict(z=1, a=2), one={3}, pair=Pair(1, 2),
    span=range(9, 0, -4), large=[2**70, -2**70, -2**40], scalars=[np.float32(0.1), np.int16(-3), np.bool_(True)],
    objects=np.array([[1, 'a'], [None, 2.5]], dtype=object, order='F'), path=pathlib.Path('a/b'), z=np.array([1 + 2j]))
";
    let write = "
for name, data in dict(dill=dill.dumps((arguments, '', 'f'), 4), plain=pickle.dumps((arguments, '', 'f'), 5)).items():
    open(name + '.pickle', 'wb').write(data)";
    sandbox.python(&["-c", &[arguments, write].concat()]);
    for name in ["dill", "plain"] {
        sandbox.write(
            "figure.png",
            png_with_exif(&fs::read(sandbox.path(&format!("{name}.pickle"))).unwrap()),
        );
        sandbox.exits(0, &["plot", "unpack", "figure.png", "-o", &format!("from-{name}")]);
    }
    let check = "
def plain(value):
    if isinstance(value, complex): return [value.real, value.imag]
    return value.tolist() if hasattr(value, 'tolist') else str(value) if isinstance(value, pathlib.Path) else list(value)
for name in ['dill', 'plain']:
    found, expected = json.load(open(f'from-{name}/arguments.json')), json.loads(json.dumps(arguments, default=plain))
    if name == 'plain':
        expected['pair'] = None  # Only dill says that it is a named tuple.
    assert found == expected, [key for key in expected if found[key] != expected[key]]
    for key, array in (arrays | {'nested.a.0.1.b': grid}).items():
        loaded = np.load(f'from-{name}/{key}.npy')
        assert loaded.dtype == array.dtype and np.array_equal(loaded, array), key
    assert open(f'from-{name}/payload.pickle', 'rb').read() == open(name + '.pickle', 'rb').read()";
    sandbox.python(&["-c", &[arguments, check].concat()]);
}

#[test]
fn hostile_pickles_are_refused_and_nothing_runs() {
    let sandbox = Sandbox::new();
    let figure = |value: &[u8]| {
        let pickle = [b"\x80\x04}\x8c\x01x", value, b"s\x8c\x00\x8c\x01f\x87."].concat();
        sandbox.write("figure.png", png_with_exif(&pickle));
    };
    for (value, cause) in [
        ([&b"N"[..], &[0x85; 1_000_000]].concat(), "nested more than"),
        (b"]2a".into(), "holds itself"),
        ([&b"\x8c\x64"[..], &[b'x'; 100], &b"2\x86".repeat(60)].concat(), "decompression bomb"),
        (b"\x8e\xff\xff\xff\xff\xff\xff\xff\x7f".into(), "cut off"),
    ] {
        figure(&value);
        let refusal = sandbox.refusal(&["plot", "show", "figure.png"]);
        assert!(refusal.contains(cause), "{refusal}");
    }
    figure(b"cos\nmkdir\n\x8c\x03ran\x85R");
    sandbox.exits(0, &["plot", "unpack", "figure.png"]);
    assert!(
        sandbox.read("figure/arguments.json").contains("\"x\": null")
            && !sandbox.path("ran").exists()
    );
}
