package rig.s3

import groovy.transform.CompileStatic
import groovy.transform.EqualsAndHashCode
import java.nio.file.FileSystem
import java.nio.file.LinkOption
import java.nio.file.Path
import java.nio.file.WatchEvent
import java.nio.file.WatchKey
import java.nio.file.WatchService

/** A path on S3, spelt /bucket/key as in the real nf-amazon. A local path of that spelling does the sums. */
@CompileStatic
@EqualsAndHashCode(includes = 'names')
class Key implements Path {

    final FileSystem fileSystem
    final Path names

    Key(FileSystem fileSystem, Path names) {
        this.fileSystem = fileSystem
        this.names = names
    }

    @Override boolean isAbsolute() { names.absolute }

    @Override Path getRoot() { wrap(names.root) }

    @Override Path getFileName() { wrap(names.fileName) }

    @Override Path getParent() { absolute && nameCount == 1 ? null : wrap(names.parent) }

    @Override int getNameCount() { names.nameCount }

    @Override Path getName(int index) { wrap(names.getName(index)) }

    @Override Path subpath(int begin, int end) { wrap(names.subpath(begin, end)) }

    @Override boolean startsWith(Path other) { other instanceof Key && names.startsWith(other.toString()) }

    @Override boolean endsWith(Path other) { other instanceof Key && names.endsWith(other.toString()) }

    @Override Path normalize() { wrap(names.normalize()) }

    @Override Path resolve(Path other) { wrap(names.resolve(other.toString())) }

    @Override Path relativize(Path other) { wrap(names.relativize(((Key) other).names)) }

    @Override URI toUri() { new URI('s3', '', toAbsolutePath().toString(), null, null) }

    @Override Path toAbsolutePath() { wrap(Path.of('/').resolve(names)) }

    @Override Path toRealPath(LinkOption... options) { toAbsolutePath().normalize() }

    @Override int compareTo(Path other) { toString() <=> other.toString() }

    @Override String toString() { names.toString() }

    @Override
    WatchKey register(WatchService watcher, WatchEvent.Kind<?>[] events, WatchEvent.Modifier... modifiers) {
        throw new UnsupportedOperationException('S3 cannot be watched')
    }

    private Path wrap(Path path) { path == null ? null : new Key(fileSystem, path) }

}
