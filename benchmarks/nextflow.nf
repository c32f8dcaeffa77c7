// Each task's outputs lie in its storeDir already, so Nextflow skips the task and publishes them, S3 to S3.

process SAMPLE {
    storeDir { "${params.store}/${sample}" }
    publishDir { "${params.outdir}/${sample}" }, mode: 'copy', enabled: params.outdir != 'none'

    input:
    val sample

    output:
    path '*.bin'

    script:
    'exit 1'
}

workflow {
    SAMPLE(channel.of(1..(params.tasks as Integer)))
}
