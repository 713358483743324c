//! A payload as a PDF's attachment, which viewers list and can save.

use std::collections::HashSet;

use lopdf::{Dictionary, Document, Object, Stream, decode_text_string, dictionary};

use crate::plot::MAX_PICTURE_BYTES;
use crate::{Error, Result};

pub(super) const SIGNATURE: &[u8] = b"%PDF-";
const NAME: &str = "rlkit-payload.zip";
/// The limit in the PDF standard's annex. lopdf panics when it runs out of numbers.
const MAX_OBJECTS: u32 = 8_388_607;

/// The file is written anew. An update at its end would leave an earlier payload inside it.
pub(super) fn embed(picture: &[u8], archive: &[u8]) -> Result<Vec<u8>> {
    let mut pdf = open(picture)?;
    if pdf.was_encrypted() {
        return Err(encrypted());
    }
    if pdf.get_pages().is_empty() {
        return Err(Error::damaged("it has no page"));
    }
    if pdf.max_id > MAX_OBJECTS {
        return Err(Error::damaged("it counts more objects than a PDF can have"));
    }
    let mut entries = attachments(&pdf);
    entries.retain(|[name, _]| !is_payload_name(name));
    let size = dictionary! {"Size" => archive.len() as i64};
    let kind =
        dictionary! {"Type" => "EmbeddedFile", "Subtype" => "application/zip", "Params" => size};
    let content = pdf.add_object(Stream::new(kind, archive.to_vec()));
    let file = pdf.add_object(dictionary! {
        "Type" => "Filespec",
        "F" => Object::string_literal(NAME),
        "UF" => Object::string_literal(NAME),
        "Desc" => Object::string_literal("The data and the source of this figure"),
        "EF" => dictionary! {"F" => content},
    });
    entries.push([Object::string_literal(NAME), file.into()]);
    entries.sort_by(|a, b| a[0].as_str().ok().cmp(&b[0].as_str().ok()));

    let mut names = names(&pdf).cloned().unwrap_or_default();
    names.set("EmbeddedFiles", dictionary! {"Names" => entries.into_flattened()});
    pdf.catalog_mut().map_err(Error::damaged)?.set("Names", names);
    pdf.prune_objects();
    let mut packed = Vec::new();
    pdf.save_to(&mut packed).map_err(Error::failed)?;
    Ok(packed)
}

pub(super) fn extract(picture: &[u8]) -> Result<Option<Vec<u8>>> {
    let pdf = open(picture)?;
    let Some([_, file]) = attachments(&pdf).into_iter().find(|[name, _]| is_payload_name(name))
    else {
        return Ok(None);
    };
    let content = || {
        let streams = pdf.get_dict_in_dict(pdf.dereference(&file)?.1.as_dict()?, b"EF")?;
        // Another program may have compressed it since.
        streams.get_deref(b"F", &pdf)?.as_stream()?.get_plain_content_with_limit(MAX_PICTURE_BYTES)
    };
    content().map(Some).map_err(Error::damaged)
}

fn open(picture: &[u8]) -> Result<Document> {
    let pdf = Document::load_mem(picture).map_err(Error::damaged)?;
    if pdf.is_encrypted() { Err(encrypted()) } else { Ok(pdf) }
}

fn encrypted() -> Error {
    Error::input("this PDF is encrypted").hint("save a copy without a password")
}

fn is_payload_name(name: &Object) -> bool {
    decode_text_string(name).is_ok_and(|name| name == NAME)
}

fn names(pdf: &Document) -> Option<&Dictionary> {
    pdf.get_dict_in_dict(pdf.catalog().ok()?, b"Names").ok()
}

/// Each one's name and file specification, from the leaves of their tree.
fn attachments(pdf: &Document) -> Vec<[Object; 2]> {
    let root = names(pdf).and_then(|names| names.get(b"EmbeddedFiles").ok());
    let (mut waiting, mut seen, mut found) = (Vec::from_iter(root), HashSet::new(), vec![]);
    while let Some(node) = waiting.pop() {
        let Ok((_, Object::Dictionary(node))) = pdf.dereference(node) else { continue };
        if !seen.insert(std::ptr::from_ref(node)) {
            continue;
        }
        let list = |key| {
            node.get_deref(key, pdf).and_then(Object::as_array).map_or(&[][..], |items| items)
        };
        waiting.extend(list(b"Kids"));
        found.extend_from_slice(list(b"Names").as_chunks().0);
    }
    found
}
