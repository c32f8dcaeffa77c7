package rig.s3

import groovy.transform.CompileStatic
import java.nio.channels.SeekableByteChannel
import java.nio.file.AccessMode
import java.nio.file.CopyOption
import java.nio.file.DirectoryStream
import java.nio.file.FileStore
import java.nio.file.FileSystem
import java.nio.file.LinkOption
import java.nio.file.NoSuchFileException
import java.nio.file.OpenOption
import java.nio.file.Path
import java.nio.file.attribute.BasicFileAttributes
import java.nio.file.attribute.FileAttribute
import java.nio.file.attribute.FileAttributeView
import java.nio.file.spi.FileSystemProvider
import software.amazon.awssdk.services.s3.model.S3Exception
import software.amazon.nio.spi.s3.S3FileSystemProvider

/**
 * Amazon's provider makes the requests. Its own paths will not do for Nextflow: one is a directory only if it
 * ends in a slash, which Nextflow never writes, and `relativize` fails without that slash.
 */
@CompileStatic
class Provider extends FileSystemProvider {

    final String scheme = 's3'
    final FileSystem buckets = new Buckets(this)
    private final FileSystemProvider amazon = new S3FileSystemProvider()

    @Override FileSystem newFileSystem(URI uri, Map<String, ?> env) { buckets }

    @Override FileSystem getFileSystem(URI uri) { buckets }

    @Override Path getPath(URI uri) { buckets.getPath('/', uri.authority ?: '', uri.path) }

    @Override boolean isSameFile(Path one, Path other) { one == other }

    @Override boolean isHidden(Path path) { false }

    @Override FileStore getFileStore(Path path) { throw new UnsupportedOperationException() }

    @Override void checkAccess(Path path, AccessMode... modes) { existing(path) }

    @Override
    void createDirectory(Path path, FileAttribute<?>... attributes) {
        if (path.nameCount > 1) {
            amazon.createDirectory(asPrefix(path))
        }
    }

    @Override
    SeekableByteChannel newByteChannel(Path path, Set<? extends OpenOption> how, FileAttribute<?>... unused) {
        return amazon.newByteChannel(asObject(path), how)
    }

    @Override
    DirectoryStream<Path> newDirectoryStream(Path directory, DirectoryStream.Filter<? super Path> filter) {
        Path prefix = asPrefix(directory)
        List<Path> entries = []
        try (DirectoryStream<Path> listing = amazon.newDirectoryStream(prefix) { true }) {
            for (Path entry : listing) {
                Path child = directory.resolve(entry.fileName.toString())
                if (entry.nameCount > prefix.nameCount && filter.accept(child)) {
                    entries.add(child)
                }
            }
        }
        return [iterator: { -> entries.iterator() }, close: { -> }] as DirectoryStream<Path>
    }

    @Override
    void copy(Path source, Path target, CopyOption... options) {
        Path found = existing(source)
        amazon.copy(found, found.toString().endsWith('/') ? asPrefix(target) : asObject(target), options)
    }

    @Override
    void move(Path source, Path target, CopyOption... options) {
        copy(source, target, options)
        delete(source)
    }

    @Override
    void delete(Path path) {
        // A directory with no marker has gone with its last object.
        Path found = find(path)
        if (found != null) {
            amazon.delete(found)
        }
    }

    @Override
    <A extends BasicFileAttributes> A readAttributes(Path path, Class<A> type, LinkOption... options) {
        return amazon.readAttributes(existing(path), type, options)
    }

    @Override
    Map<String, Object> readAttributes(Path path, String names, LinkOption... options) {
        return amazon.readAttributes(existing(path), names, options)
    }

    @Override
    <V extends FileAttributeView> V getFileAttributeView(Path path, Class<V> type, LinkOption... options) {
        return amazon.getFileAttributeView(asObject(path), type, options)
    }

    @Override
    void setAttribute(Path path, String name, Object value, LinkOption... options) {
        amazon.setAttribute(asObject(path), name, value, options)
    }

    private static boolean meansAbsent(Throwable error) {
        if (error instanceof S3Exception) {
            return error.statusCode() == 404
        }
        return error instanceof NoSuchFileException || error.cause != null && meansAbsent(error.cause)
    }

    private Path asObject(Path path, String ending = '') {
        String bucket = path.getName(0)
        String key = path.toString().substring(bucket.size() + 1)
        return amazon.getFileSystem(URI.create('s3://' + bucket)).getPath((key ?: '/') + ending)
    }

    private Path asPrefix(Path path) { asObject(path, '/') }

    private Path existing(Path path) {
        Path found = find(path)
        if (found == null) {
            throw new NoSuchFileException(path.toString())
        }
        return found
    }

    /** The path as Amazon's provider wants it, or null if it is neither an object nor a prefix. */
    private Path find(Path path) {
        for (Path spelling : [asObject(path), asPrefix(path)]) {
            try {
                amazon.checkAccess(spelling)
                return spelling
            } catch (IOException error) {
                if (!meansAbsent(error)) {
                    throw error
                }
            }
        }
        return null
    }

}
