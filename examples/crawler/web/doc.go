// Package web reads URLs, HTML pages and robots.txt for the crawler. It has nothing to do with pacing.
//
//   - Links are read as a browser without scripts reads them. A page that declares no encoding is
//     taken for Windows-1252, unless its first kilobyte shows UTF-8 or it is XHTML.
//   - nofollow is obeyed in a link's rel, a robots meta tag and X-Robots-Tag.
//   - Links over 2,048 bytes are skipped, and a user name and password in a URL are dropped.
//   - The first 512 KiB of robots.txt are read, as UTF-8 or, after a byte-order mark, UTF-16. A rule
//     holds however a URL is escaped.
package web
