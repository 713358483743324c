//! `plot pack`, `show` and `unpack`, and `redraw --run`.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::{Rng, SeedableRng};
use rlkit::plot::{self, Payload};
use serde_json::json;

use super::{fixture, png_with_exif, tool};
use crate::files::contents;
use crate::sandbox::{Sandbox, stderr, stdout};

/// Bytes that do not compress.
fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(length as u64).fill_bytes(&mut bytes);
    bytes
}

/// plain.png and plain.jpg, with EXIF and other metadata of their own.
fn with_pictures() -> Sandbox {
    let sandbox = Sandbox::new();
    let script = "
from PIL import Image, PngImagePlugin
picture, exif, text = Image.effect_mandelbrot((64, 48), (-2, -1, 1, 1), 50).convert('RGB'), Image.Exif(), PngImagePlugin.PngInfo()
exif[0x013B] = 'Ada Lovelace'
exif.get_ifd(0x8769)[0x9003] = '2026:03:01 10:00:00'
text.add_text('Comment', 'kept')
picture.save('plain.png', exif=exif, pnginfo=text)
picture.save('plain.jpg', exif=exif, comment='kept')";
    sandbox.python(&["-c", script]);
    sandbox
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_files_come_back_byte_for_byte(
        files in prop::collection::btree_map(
            prop_oneof![prop::collection::vec(1..=255u8, 1..255), "\\PC{1,40}".prop_map(String::into_bytes)]
                .prop_filter("a file name", |name| !name.contains(&b'/') && name != b"." && name != b".."),
            (0.0..18.0f64).prop_map(|bits| bits.exp2() as usize - 1),
            1..5,
        ),
    ) {
        let name = |bytes: &Vec<u8>| OsString::from_vec(bytes.clone());
        let payload = files.iter().fold(Payload::new(), |payload, (key, &size)| payload.with_data(name(key), noise(size)));
        for picture in [fixture("payload-format-1.png"), fixture("edited-exif.jpg"), b"<svg></svg>".into()] {
            let found = plot::extract(&plot::embed(&picture, &payload).unwrap()).unwrap();
            prop_assert_eq!(found.data().len(), files.len());
            for (file, (key, &size)) in found.data().iter().zip(&files) {
                prop_assert!(file.name() == name(key) && file.content() == noise(size));
            }
        }
    }
}

#[test]
fn other_programs_read_packed_pictures_at_every_size() {
    let sandbox = with_pictures();
    let mut pictures = Vec::new();
    for (size, in_tag) in
        [(0, "png jpg"), (60_000, "png jpg"), (7_800_000, "png"), (8_000_000, ""), (50_000_000, "")]
    {
        let data = noise(size);
        sandbox.write("data.bin", &data);
        for extension in ["png", "jpg"] {
            let name = format!("{size}.{extension}");
            fs::copy(sandbox.path(&format!("plain.{extension}")), sandbox.path(&name)).unwrap();
            sandbox.exits(0, &["plot", "pack", &name, "--data", "data.bin"]);
            assert!(plot::unpack(sandbox.path(&name)).unwrap().data()[0].content() == data);
            if in_tag.contains(extension) {
                sandbox.write(
                    "payload.zip",
                    tool(&sandbox, "exiftool", &["-u", "-b", "-Exif_0xfde0", &name]).stdout,
                );
                tool(&sandbox, "unzip", &["-qo", "payload.zip"]);
                assert!(fs::read(sandbox.path("data/data.bin")).unwrap() == data);
            }
            pictures.push(name);
        }
        let png = format!("{size}.png");
        assert_eq!(stdout(&tool(&sandbox, "pngcheck", &["-q", &png])), "");
        // pngfix reads the file with libpng, and prints whatever that warns of.
        assert_eq!(stderr(&tool(&sandbox, "pngfix", &["--warnings", "--errors", &png])), "");
        let exif = exif::Reader::new()
            .read_from_container(&mut std::io::Cursor::new(fs::read(sandbox.path(&png)).unwrap()));
        assert!(exif.unwrap().get_field(exif::Tag::Artist, exif::In::PRIMARY).is_some());
    }
    let script = "
import sys
from PIL import Image
for name in sys.argv[1:]:
    packed, plain = Image.open(name), Image.open('plain' + name[-4:])
    assert packed.tobytes() == plain.tobytes(), name
    assert packed.getexif()[0x013B] == 'Ada Lovelace', name
    assert packed.getexif().get_ifd(0x8769) == {0x9003: '2026:03:01 10:00:00'}, name
    assert packed.info.get('Comment') == 'kept' or packed.info['comment'] == b'kept', name";
    let pictures: Vec<&str> = pictures.iter().map(String::as_str).collect();
    sandbox.python(&[&["-W", "error", "-c", script], &pictures[..]].concat());
}

#[test]
fn the_manuals_own_reader_gets_a_payload_of_several_parts() {
    let sandbox = with_pictures();
    let manual = fs::read_to_string(crate::sandbox::repository("docs/formats.md")).unwrap();
    let reader = manual.split("```python").nth(1).unwrap().split("```").next().unwrap();
    for (name, size) in [("plain.png", 17_000_000), ("plain.jpg", 200_000)] {
        plot::pack(sandbox.path(name), &Payload::new().with_data("a", noise(size))).unwrap();
        sandbox.python(&["-c", &reader.replace("fig.png", name)]);
        assert!(tool(&sandbox, "unzip", &["-p", "payload.zip", "data/a"]).stdout == noise(size));
    }
}

#[test]
fn packing_again_replaces_the_payload_also_after_an_edit() {
    let sandbox = with_pictures();
    let secret = noise(100_000);
    sandbox.write("first.bin", &secret);
    sandbox.write("a/r.csv", "a");
    let absolute = sandbox.write("r.csv", "b");
    for name in ["plain.png", "plain.jpg"] {
        sandbox.exits(0, &["plot", "pack", name, "--data", "first.bin"]);
        tool(&sandbox, "exiftool", &["-q", "-overwrite_original", "-Copyright=CC0", name]);
        assert!(plot::unpack(sandbox.path(name)).unwrap().data()[0].content() == secret);
        for _ in 0..2 {
            sandbox.exits(
                0,
                &[
                    "plot",
                    "pack",
                    name,
                    "--source",
                    "a/r.csv",
                    "--data",
                    absolute.to_str().unwrap(),
                    "r.csv",
                ],
            );
        }
        let shown = sandbox.json(&["plot", "show", name]);
        assert_eq!(shown["sources"], json!([{"name": "a/r.csv", "bytes": 1}]));
        assert_eq!(
            shown["data"],
            json!([{"name": "r.csv", "bytes": 1}, {"name": "r-2.csv", "bytes": 1}])
        );
        assert!(
            memchr::memmem::find(&fs::read(sandbox.path(name)).unwrap(), &secret[1000..1032])
                .is_none()
        );
        assert_eq!(stdout(&tool(&sandbox, "exiftool", &["-s3", "-Copyright", name])), "CC0\n");
        assert_eq!(sandbox.json(&["files", "versions", name]).as_array().unwrap().len(), 3);
    }
    sandbox.write("plain/r.csv", "mine");
    sandbox.exits(0, &["plot", "unpack", "plain.png"]);
    assert_eq!(contents(&sandbox, "plain/r.csv"), ["mine", "b"]);
    assert_eq!(sandbox.read("plain/a/r.csv"), "a");
}

#[test]
fn packing_neither_hides_exif_in_a_text_chunk_nor_adds_a_resolution() {
    let sandbox = Sandbox::new();
    let script = r"
from PIL import Image, PngImagePlugin
picture, exif = Image.new('RGB', (8, 8)), Image.Exif()
exif[0x013B] = 'Ada Lovelace'
data = exif.tobytes()
profile = f'\nexif\n{len(data):8}\n' + data.hex('\n', -36) + '\n'
for name, add, zip in [('a', 'add_text', False), ('b', 'add_text', True), ('c', 'add_itxt', True)]:
    getattr(text := PngImagePlugin.PngInfo(), add)('Raw profile type exif', profile, zip=zip)
    picture.save(f'{name}.png', pnginfo=text)
picture.save('none.jpg')
picture.save('fine.jpg', dpi=(300, 300))";
    sandbox.python(&["-c", script]);
    let facts = "
from PIL import Image
for name in 'a.png', 'b.png', 'c.png', 'none.jpg', 'fine.jpg':
    picture = Image.open(name)
    print(picture.getexif().get(0x013B), picture.info.get('dpi'), picture.info.get('Raw profile type exif'))";
    let before = sandbox.python(&["-c", facts]);
    assert_eq!(before.matches("Ada Lovelace").count(), 3);
    for name in ["a.png", "b.png", "c.png", "none.jpg", "fine.jpg"].repeat(2) {
        sandbox.write("r.csv", name);
        sandbox.exits(0, &["plot", "pack", name, "--data", "r.csv"]);
        assert_eq!(plot::unpack(sandbox.path(name)).unwrap().data()[0].content(), name.as_bytes());
    }
    assert_eq!(sandbox.python(&["-c", facts]), before);
}

#[test]
fn any_well_formed_svg_is_packed_and_survives_elementtree() {
    let sandbox = Sandbox::new();
    let svg = r#"svg xmlns="http://www.w3.org/2000/svg" id="a>b""#;
    let rewrite = "import sys, xml.etree.ElementTree as E; E.parse('f.svg').write('f.svg')";
    let children =
        "import xml.etree.ElementTree as E; print(*(e.tag for e in E.parse('f.svg').getroot()))";
    let latin = format!("<?xml version='1.0' encoding='latin-1'?><{svg}><!--\u{e9}--></svg>");
    for picture in [
        format!("<{svg}/>").into_bytes(),
        format!("\u{feff}<?xml version='1.0'?>\r\n<{svg} />\r\n<!-- </svg> -->").into_bytes(),
        br#"<ns0:svg xmlns:ns0="http://www.w3.org/2000/svg"></ns0:svg >"#.into(),
        latin.chars().map(|c| c as u8).collect(),
    ] {
        sandbox.write("f.svg", picture);
        for content in ["first", "second"] {
            sandbox.write("r.csv", content);
            sandbox.exits(0, &["plot", "pack", "f.svg", "--data", "r.csv"]);
            let found = sandbox.python(&["-c", children]);
            assert_eq!(found, "{http://www.w3.org/2000/svg}metadata\n");
            sandbox.python(&["-c", rewrite]);
            sandbox.exits(0, &["plot", "unpack", "f.svg"]);
            assert_eq!(sandbox.read("f/r.csv"), content);
        }
    }
}

#[test]
fn bad_figures_are_refused_with_their_cause() {
    let sandbox = with_pictures();
    // An independent writer, made from the specification.
    let script = r#"
import hashlib, io, json, struct, zipfile
def figure(file, content=b'x', format=1, **changes):
    listed = dict(name='a', entry='data/a', bytes=1, sha256=hashlib.sha256(b'x').hexdigest()) | changes
    with zipfile.ZipFile(buffer := io.BytesIO(), 'w', zipfile.ZIP_DEFLATED) as archive:
        archive.writestr('manifest.json', json.dumps(dict(format=format, sources=[], data=[listed])))
        archive.writestr('data/a', content)
    payload = buffer.getvalue()
    open(file, 'wb').write(b'II*\0' + struct.pack('<IHHHIII', 8, 1, 0xFDE0, 7, len(payload), 26, 0) + payload)
figure('good'); figure('newer', format=2); figure('changed', b'y'); figure('huge', bytes=2**40)
figure('bomb', bytes(50_000_000)); figure('up', name='../a'); figure('root', name='/a')"#;
    sandbox.python(&["-c", script]);
    let picture = |name: &str| png_with_exif(&fs::read(sandbox.path(name)).unwrap());
    let good = picture("good");
    let mut flipped = good.clone();
    flipped[100] ^= 1;
    let jpeg = fixture("edited-exif.jpg");
    for (bytes, cause) in [
        (picture("newer"), "needs a newer rlkit"),
        (picture("changed"), "does not match its checksum"),
        (picture("huge"), "past the limit of 256 MiB"),
        (picture("bomb"), "decompression bomb"),
        (picture("up"), "no path inside a folder"),
        (picture("root"), "no path inside a folder"),
        (good[..good.len() - 5].into(), "cut off"),
        (jpeg[..jpeg.len() - 5].into(), "cut off"),
        (flipped, "fails its checksum"),
        (fs::read(sandbox.path("plain.jpg")).unwrap(), "strip metadata"),
        (Vec::new(), "not a PNG"),
    ] {
        sandbox.write("figure.png", bytes);
        let refusal = sandbox.refusal(&["plot", "unpack", "figure.png"]);
        assert!(refusal.contains(cause) && !sandbox.path("figure").exists(), "{cause}: {refusal}");
    }
    sandbox.write("figure.png", good);
    sandbox.exits(0, &["plot", "unpack", "figure.png"]);
    assert_eq!(sandbox.read("figure/a"), "x");
    fs::create_dir(sandbox.path("linked")).unwrap();
    std::os::unix::fs::symlink("../outside", sandbox.path("linked/a")).unwrap();
    assert!(
        sandbox.refusal(&["plot", "unpack", "figure.png", "-o", "linked"]).contains("leads out")
    );
}

#[test]
fn packed_code_runs_only_when_asked_and_in_a_scratch_folder() {
    let sandbox = with_pictures();
    let witness = sandbox.path("ran");
    let script = format!(
        "from PIL import Image\nopen({witness:?}, 'w'); open('litter', 'w'); print('chatter')\n\
         Image.new('RGB', (int(open('in/width.txt').read()), 3)).save('plain.png')"
    );
    sandbox.write("plot.py", script);
    sandbox.write("in/width.txt", "7");
    sandbox
        .exits(0, &["plot", "pack", "plain.png", "--source", "plot.py", "--data", "in/width.txt"]);
    assert!(
        sandbox.refusal(&["plot", "redraw", "plain.png", "-o", "again.png"]).contains("./plot.py")
    );
    assert!(!witness.exists());
    sandbox.json(&["plot", "redraw", "plain.png", "-o", "again.png", "--run"]);
    assert!(witness.exists() && !sandbox.path("litter").exists());
    assert_eq!(image::image_dimensions(sandbox.path("again.png")).unwrap(), (7, 3));
    assert_eq!(
        sandbox.json(&["plot", "show", "again.png"]),
        sandbox.json(&["plot", "show", "plain.png"])
    );
}
