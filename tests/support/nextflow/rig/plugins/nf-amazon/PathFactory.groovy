package rig.s3

import groovy.transform.CompileStatic
import groovy.transform.Memoized
import java.nio.file.Path
import nextflow.Global
import nextflow.extension.Bolts
import nextflow.file.FileHelper
import nextflow.file.FileSystemPathFactory

/** Gives Nextflow s3:// paths on a server of the tests' own. The real nf-amazon is not on Maven Central. */
@CompileStatic
class PathFactory extends FileSystemPathFactory {

    private static final String PREFIX = 's3://'

    @Override
    protected Path parseUri(String uri) {
        return uri.startsWith(PREFIX) ? provider().buckets.getPath('/' + uri.substring(PREFIX.size())) : null
    }

    @Override
    protected String toUriString(Path path) {
        return path instanceof Key ? 's3:/' + path.toAbsolutePath() : null
    }

    @Override
    protected String getBashLib(Path target) {
        return null
    }

    @Override
    protected String getUploadCmd(String source, Path target) {
        return null
    }

    @Memoized
    private static Provider provider() {
        String endpoint = setting('aws.client.endpoint', 'AWS_ENDPOINT_URL')
        // The client is native code, which the JVM's hosts file does not hold back.
        if (!(URI.create(endpoint).host in ['127.0.0.1', 'localhost'])) {
            throw new IllegalStateException("The tests' S3 endpoint must be on loopback, not '${endpoint}'")
        }
        System.setProperty('aws.endpointUrl', endpoint)
        System.setProperty('aws.accessKeyId', setting('aws.accessKey', 'AWS_ACCESS_KEY_ID'))
        System.setProperty('aws.secretAccessKey', setting('aws.secretKey', 'AWS_SECRET_ACCESS_KEY'))
        System.setProperty('aws.region', setting('aws.region', 'AWS_REGION') ?: 'us-east-1')
        System.setProperty('aws.disableEc2Metadata', 'true')
        System.setProperty('s3.spi.force-path-style', 'true')
        return FileHelper.getOrInstallProvider(Provider)
    }

    private static String setting(String name, String variable) {
        return Bolts.navigate(Global.config ?: [:], name) ?: System.getenv(variable) ?: ''
    }

}
