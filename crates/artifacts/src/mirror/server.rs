//! A file server that can also misbehave in the ways that real ones do.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

/// What a [`FileServer`] does with a request.
#[derive(Debug, Clone)]
pub enum Reply {
    /// Sends these bytes.
    Bytes(Vec<u8>),
    /// Sends this file.
    File(PathBuf),
    /// Sends this status, with no body.
    Status(u16),
    /// Redirects to this path or URL.
    Redirect(String),
    /// Sends these bytes as the whole response, head included, and hangs up.
    Raw(Vec<u8>),
    /// Sends nothing until the client hangs up.
    Stall,
}

#[derive(Default)]
struct State {
    replies: Mutex<HashMap<String, Vec<Reply>>>,
    requests: AtomicUsize,
    stopped: AtomicBool,
}

/// An HTTP server on a free loopback port, until it is dropped.
///
/// It has threads of its own, so that a test may block while it serves.
pub struct FileServer {
    address: SocketAddr,
    state: Arc<State>,
}

impl FileServer {
    /// Starts with no files.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, state) = (listener.local_addr()?, Arc::new(State::default()));
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.stopped.load(Ordering::SeqCst))
            {
                let state = Arc::clone(&shared);
                thread::spawn(move || answer(stream, &state));
            }
        });
        Ok(Self { address, state })
    }

    /// Its URL, without a final slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Answers requests for `path` with each of `replies` in turn, and from then on with the last.
    pub fn serve(&self, path: &str, replies: impl Into<Vec<Reply>>) {
        self.state.replies.lock().unwrap_or_else(PoisonError::into_inner).insert(path.into(), replies.into());
    }

    /// How many requests it has had.
    pub fn requests(&self) -> usize {
        self.state.requests.load(Ordering::SeqCst)
    }
}

impl Drop for FileServer {
    fn drop(&mut self) {
        self.state.stopped.store(true, Ordering::SeqCst);
        // Wakes the listening thread.
        let _ = TcpStream::connect(self.address);
    }
}

fn answer(mut stream: TcpStream, state: &State) -> io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(path) = request.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
    state.requests.fetch_add(1, Ordering::SeqCst);
    let reply = match state.replies.lock().unwrap_or_else(PoisonError::into_inner).get_mut(path) {
        Some(replies) if replies.len() > 1 => Some(replies.remove(0)),
        replies => replies.and_then(|replies| replies.first().cloned()),
    };

    let head = |status: u16, length: u64, more: &str| {
        format!("HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {length}\r\n{more}\r\n")
            .into_bytes()
    };
    match reply.unwrap_or(Reply::Status(404)) {
        Reply::Bytes(bytes) => stream.write_all(&[head(200, bytes.len() as u64, ""), bytes].concat()),
        Reply::File(path) => {
            let mut file = File::open(path)?;
            stream.write_all(&head(200, file.metadata()?.len(), ""))?;
            io::copy(&mut file, &mut stream).map(drop)
        }
        Reply::Status(status) => stream.write_all(&head(status, 0, "")),
        Reply::Redirect(to) => stream.write_all(&head(302, 0, &format!("Location: {to}\r\n"))),
        Reply::Raw(bytes) => stream.write_all(&bytes),
        Reply::Stall => stream.read_to_end(&mut vec![]).map(drop),
    }
}
