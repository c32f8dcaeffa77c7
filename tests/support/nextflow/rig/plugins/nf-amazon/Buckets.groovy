package rig.s3

import groovy.transform.CompileStatic
import java.nio.file.FileStore
import java.nio.file.FileSystem
import java.nio.file.FileSystems
import java.nio.file.Path
import java.nio.file.PathMatcher
import java.nio.file.WatchService
import java.nio.file.attribute.UserPrincipalLookupService
import java.nio.file.spi.FileSystemProvider

/** One file system for every bucket, as in the real nf-amazon. */
@CompileStatic
class Buckets extends FileSystem {

    private final FileSystemProvider owner

    Buckets(FileSystemProvider owner) {
        this.owner = owner
    }

    @Override FileSystemProvider provider() { owner }

    @Override Path getPath(String first, String... more) { new Key(this, Path.of(first, more)) }

    @Override PathMatcher getPathMatcher(String pattern) { FileSystems.default.getPathMatcher(pattern) }

    @Override boolean isOpen() { true }

    @Override boolean isReadOnly() { false }

    @Override String getSeparator() { '/' }

    @Override Iterable<Path> getRootDirectories() { [getPath('/')] }

    @Override Iterable<FileStore> getFileStores() { Collections.<FileStore> emptyList() }

    @Override Set<String> supportedFileAttributeViews() { Set.of('basic') }

    @Override void close() { throw new UnsupportedOperationException() }

    @Override WatchService newWatchService() { throw new UnsupportedOperationException() }

    @Override
    UserPrincipalLookupService getUserPrincipalLookupService() { throw new UnsupportedOperationException() }

}
