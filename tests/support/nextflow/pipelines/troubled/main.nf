// MAKE publishes. THEN goes on until the file `exit` appears in the launch folder, and exits with its text.

params.here = launchDir.toString()  // as a path, its date would spoil the cache
params.outdir = 'results'
params.mode = 'copy'
params.fail_on_error = 'true'

process MAKE {
    publishDir params.outdir, mode: params.mode, failOnError: "${params.fail_on_error}" == 'true'

    output:
    path 'a.txt', emit: a
    path 'dir'

    script:
    """
    touch '${params.here}/began'
    mkdir dir
    echo new | tee a.txt dir/b.txt > dir/c.txt
    """
}

process THEN {
    input:
    path a

    script:
    """
    for _ in \$(seq 1200); do [ -s '${params.here}/exit' ] || sleep 0.05; done
    exit \$(cat '${params.here}/exit')
    """
}

workflow {
    MAKE()
    THEN(MAKE.out.a)
}
