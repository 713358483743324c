//! A video of the first episode: a GIF, or an MP4 through ffmpeg.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use image::codecs::gif::{GifEncoder, Repeat};
use image::{Delay, DynamicImage, RgbImage};

use super::{Spectator, Transition};
use crate::env::Frame;
use crate::env::vec_env::VecEnv;
use crate::files::{self, Written};
use crate::terminal::{grouped, warn};
use crate::{Error, Result};

const DEFAULT_RATE: f64 = 30.0;
/// Browsers slow a quicker GIF down to a crawl, so steps are left out instead.
const MAX_RATE: f64 = 50.0;
const MAX_FRAMES: u64 = 10_000;

enum Encoder {
    Gif(Box<GifEncoder<File>>),
    /// With the file that takes its messages.
    Ffmpeg(Child, File),
}

pub(crate) struct Video {
    path: PathBuf,
    is_mp4: bool,
    /// Takes the frames as they come, so that `path` changes in one step. It has no name, so
    /// nothing is left of it however rlkit ends.
    scratch: File,
    /// With the width and height of its frames.
    encoder: Option<(Encoder, (usize, usize))>,
    /// Steps in each frame.
    stride: u64,
    rate: f64,
    steps: u64,
    over: bool,
}

impl Video {
    /// Refuses, before anything is played, a kind of file that cannot be made.
    pub fn new(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_mp4 = extension == "mp4";
        if !is_mp4 && extension != "gif" {
            let problem =
                format!("a video's name must end in .gif or .mp4, found {}", path.display());
            return Err(Error::input(problem));
        }
        if is_mp4 && Command::new("ffmpeg").arg("-version").output().is_err() {
            return Err(Error::input("an MP4 needs ffmpeg, which is not on the PATH")
                .hint("install ffmpeg, or ask for a .gif"));
        }
        let scratch = tempfile::tempfile().map_err(|error| Error::writing(path, error))?;
        let (stride, rate) = (1, DEFAULT_RATE);
        Ok(Self {
            path: path.into(),
            is_mp4,
            scratch,
            encoder: None,
            stride,
            rate,
            steps: 0,
            over: false,
        })
    }

    fn capture(&mut self, batch: &mut dyn VecEnv) -> Result<()> {
        let frame = batch.render().map_err(|error| error.at("cannot render the environment"))?;
        let frame = frame.filter(|frame| !frame.rgb.is_empty()).ok_or_else(|| {
            Error::input("this environment gives no picture to make a video of")
                .hint("take `render_mode` in its __init__, and return an RGB array from `render`")
        })?;
        self.encode(frame).map_err(|cause| Error::writing(&self.path, cause))
    }

    fn encode(&mut self, Frame { width, height, rgb }: Frame) -> io::Result<()> {
        let (encoder, size) = match &mut self.encoder {
            Some(started) => started,
            None => self.encoder.insert((self.start_encoder(width, height)?, (width, height))),
        };
        let picture = RgbImage::from_raw(width as u32, height as u32, rgb)
            .filter(|_| *size == (width, height));
        let picture =
            picture.ok_or_else(|| io::Error::other("the environment's pictures change size"))?;
        match encoder {
            Encoder::Gif(gif) => {
                // A GIF counts in hundredths of a second.
                let delay = Duration::from_millis(10 * (100.0 / self.rate).round() as u64);
                let (pixels, delay) = (
                    DynamicImage::from(picture).into_rgba8(),
                    Delay::from_saturating_duration(delay),
                );
                gif.encode_frame(image::Frame::from_parts(pixels, 0, 0, delay))
                    .map_err(io::Error::other)
            }
            Encoder::Ffmpeg(ffmpeg, messages) => {
                let sent = ffmpeg.stdin.as_mut().map_or(Ok(()), |input| input.write_all(&picture));
                sent.or_else(|error| wait_for(ffmpeg, messages).and(Err(error)))
            }
        }
    }

    fn start_encoder(&self, width: usize, height: usize) -> io::Result<Encoder> {
        if !self.is_mp4 {
            let mut gif = GifEncoder::new_with_speed(self.scratch.try_clone()?, 20);
            gif.set_repeat(Repeat::Infinite).map_err(io::Error::other)?;
            return Ok(Encoder::Gif(gif.into()));
        }
        let messages = tempfile::tempfile()?;
        let ffmpeg = Command::new("ffmpeg")
            .args(["-loglevel", "error", "-y", "-f", "rawvideo", "-pixel_format", "rgb24"])
            .args([
                "-video_size",
                &format!("{width}x{height}"),
                "-framerate",
                &self.rate.to_string(),
            ])
            // Most players need yuv420p, and that needs even sides.
            .args([
                "-i",
                "-",
                "-vf",
                "pad=ceil(iw/2)*2:ceil(ih/2)*2",
                "-pix_fmt",
                "yuv420p",
                "-f",
                "mp4",
            ])
            // Unlike `pipe:`, this lets ffmpeg seek, which an MP4 needs.
            .arg("/dev/stdout")
            .stdin(Stdio::piped())
            .stdout(self.scratch.try_clone()?)
            .stderr(messages.try_clone()?)
            .spawn()?;
        Ok(Encoder::Ffmpeg(ffmpeg, messages))
    }

    pub fn save(mut self) -> Result<Written> {
        files::write_with(&self.path, |file| {
            match self.encoder.take() {
                Some((Encoder::Ffmpeg(mut ffmpeg, mut messages), _)) => {
                    wait_for(&mut ffmpeg, &mut messages)?
                }
                // Dropping a GIF's encoder writes its end.
                gif => drop(gif),
            }
            self.scratch.rewind()?;
            io::copy(&mut self.scratch, file).map(drop)
        })
    }
}

fn wait_for(ffmpeg: &mut Child, messages: &mut File) -> io::Result<()> {
    if ffmpeg.wait()?.success() {
        return Ok(());
    }
    let mut text = vec![];
    messages.rewind()?;
    messages.read_to_end(&mut text)?;
    Err(io::Error::other(format!("ffmpeg failed: {}", String::from_utf8_lossy(&text).trim())))
}

impl Spectator for Video {
    fn renders(&self) -> bool {
        true
    }

    fn start(&mut self, batch: &mut dyn VecEnv) -> Result<()> {
        let rate =
            batch.frame_rate().filter(|rate| (0.01..1e6).contains(rate)).unwrap_or(DEFAULT_RATE);
        self.stride = (rate / MAX_RATE).ceil() as u64;
        self.rate = rate / self.stride as f64;
        self.capture(batch)
    }

    fn step(&mut self, batch: &mut dyn VecEnv, transition: &Transition) -> Result<ControlFlow<()>> {
        self.steps += 1;
        // After an episode's last step, the environment shows the next episode already.
        self.over |= transition.result.has_ended(0);
        if !self.over && self.steps == MAX_FRAMES * self.stride {
            warn(format_args!("the video ends after {} frames", grouped(MAX_FRAMES)));
            self.over = true;
        }
        if !self.over && self.steps.is_multiple_of(self.stride) {
            self.capture(batch)?;
        }
        Ok(ControlFlow::Continue(()))
    }
}
