<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds nothing: each profile is a set of jars, which releases.py has Maven copy into a folder. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>outhaul</groupId>
  <artifactId>rig</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <profiles>
    <profile>
      <id>nextflow-24.10.0</id>
      <dependencies>
        <dependency>
          <groupId>io.nextflow</groupId>
          <artifactId>nextflow</artifactId>
          <version>24.10.0</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>nextflow-25.04.4</id>
      <dependencies>
        <dependency>
          <groupId>io.nextflow</groupId>
          <artifactId>nextflow</artifactId>
          <version>25.04.4</version>
          <exclusions>
            <!-- Not on Maven Central, and a local run does without. -->
            <exclusion>
              <groupId>io.seqera</groupId>
              <artifactId>lib-trace</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
        <!-- The nearest version that Maven Central has. -->
        <dependency>
          <groupId>io.nextflow</groupId>
          <artifactId>nf-lang</artifactId>
          <version>25.04.0</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>nf-amazon</id>
      <dependencies>
        <dependency>
          <groupId>software.amazon.nio.s3</groupId>
          <artifactId>aws-java-nio-spi-for-s3</artifactId>
          <version>2.2.1</version>
          <exclusions>
            <!-- Nextflow has its own, and a plugin must share it. -->
            <exclusion>
              <groupId>org.slf4j</groupId>
              <artifactId>slf4j-api</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>codenarc</id>
      <dependencies>
        <dependency>
          <groupId>org.codenarc</groupId>
          <artifactId>CodeNarc</artifactId>
          <version>3.7.0-groovy-4.0</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
